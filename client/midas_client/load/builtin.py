"""Model-written conversations for runs with no input file. Slots vary them, so that a server can't cache them all."""

import random
import re

from midas.conversation import Utterance

# The bot and the user take turns, the bot first. "a|b" offers a choice of whole lines.
_CALLS = (
    """Good evening, this is the {name} Grill. How can I help?
    {um}i'd like a table for {n} on {day} around {time}|{um}hi can you fit {n} of us in on {day} at {time}
    I have {time} on {day} for {n}. Shall I book it?
    yes please|yeah but could we make it {time} instead|{um}no that's too late what about {day}
    Of course. What name should I put it under?
    {um}it's {name} and my number ends in {n} {n} {n}|put it under {name} please
    Thank you. Is there anything else?
    {um}do you have parking and is there anything with {food}|no that's all thanks see you {day}""",
    """You've reached internet support. What seems to be the trouble?
    {um}my connection has dropped {n} times since {day} and i'm really fed up|the wifi has been down since {time}
    I'm sorry about that. Is the light on the router green?
    {um}hang on let me go and look|no it's blinking red every {n} seconds|i'm not sure there are {n} lights
    Please unplug it, count to {n}, and plug it back in.
    okay|uh huh|{um}i already tried that on {day} can you just send someone
    An engineer can come on {day} at {time}. Does that suit you?
    {um}i work until {time} so {day} would be better|sure {day} is fine|how much will that cost me""",
    """Hi! Would you like to chat about {topic}?
    {um}no let's talk about {topic} do you know much about it|sure i got into {topic} about {n} years ago
    What do you like most about {topic}?
    {um}i think it's relaxing and my friend {name} loves it too|{um}i don't know i haven't thought about it
    I read that {city} has a whole museum for it.
    oh wow|that's cool have you ever been to {city}|{um}i lived near {city} for {n} years and i never went
    What did you have for dinner?
    {um}we had {food} with {food} it was pretty good what's your favorite food|why do you ask
    I don't eat, but {food} sounds lovely.
    {um}well i have to go it's almost {time} goodbye|tell me something about {topic}""",
    """Welcome to the travel line. Where would you like to go?
    {um}i need to get from {city} to {city} on {day}|what's the cheapest way to {city} for {n} people
    There is a train at {time} and another at {time}. Which do you prefer?
    {um}the first one how long does it take|wait sorry i meant {day} not {day}|is there anything after {time}
    That comes to {n} dollars each. Shall I charge the card on file?
    yes go ahead|{um}only if i can cancel before {day}|{um}hold on i need to ask {name} first
    Your tickets to {city} are on their way.
    {um}great thank you so much and can you find me a hotel in {city} for {n} nights|thanks bye""",
    """This is the {city} clinic, calling about your visit on {day}. Is now a good time?
    yeah go on|{um}not really i'm driving to {city} but make it quick|sorry who is this
    Doctor {name} is away that day. Could you come on {day} at {time}?
    {um}i can't i pick up my kids at {time}|{um}that should work do i need to bring anything|can i see doctor {name}
    I have noted that. Would you like a reminder by text?
    no thanks|{um}yes send it on {day} before {time}|{um}you already sent me {n} of those please stop""",
)
_SLOTS = {
    "um": ",,,um ,uh ,well ,so ,okay ,oh ,right ,actually ,you know ,hmm ",
    "n": "two,three,four,five,six,seven,eight,nine,ten,eleven,twelve,fifteen,twenty",
    "day": "monday,tuesday,wednesday,thursday,friday,saturday,sunday,the first,the ninth,the twelfth,the twentieth",
    "time": "noon,one fifteen,two thirty,three,ten to four,five,six thirty,seven,quarter past eight,nine,ten forty",
    "name": "Adams,Baker,Chen,Diaz,Evans,Fischer,Garcia,Haddad,Ito,Jones,Khan,Larsen,Moreau,Novak,Okafor,Patel",
    "city": "Austin,Boston,Chicago,Denver,Dublin,Leeds,Lisbon,Madrid,Oslo,Portland,Seattle,Sydney,Toronto,Vienna",
    "food": "rice,noodles,salmon,mushrooms,beans,pizza,salad,dumplings,curry,tacos,soup,roast chicken",
    "topic": "movies,dogs,chess,gardening,football,jazz,space,history,cooking,video games,hiking,photography",
}
_CHOICES = {slot: values.split(",") for slot, values in _SLOTS.items()}


def builtin_conversations(count: int = 5000, seed: int = 0) -> list[list[Utterance]]:
    chance = random.Random(seed)

    def said(index: int, line: str) -> Utterance:
        text = re.sub(r"{(\w+)}", lambda slot: chance.choice(_CHOICES[slot[1]]), chance.choice(line.strip().split("|")))
        return Utterance("user", text.lower()) if index % 2 else Utterance("bot", text)

    return [[said(*line) for line in enumerate(chance.choice(_CALLS).splitlines())] for _ in range(count)]
