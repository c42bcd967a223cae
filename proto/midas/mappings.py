"""MIDAS beside two other schemes, after tables 6 and 7 of the MIDAS paper."""

from midas.scheme import Act

_SWBD_TAGS = {
    Act.YES_NO_QUESTION: "qy qy^d",
    Act.TASK_COMMAND: "ad",
    Act.POSITIVE_ANSWER: "aa ny na ny^e aap am aap_am",
    Act.NEGATIVE_ANSWER: "nn ar ng nn^e arp nd arp_nd",
    Act.OTHER_ANSWER: "h no",
    Act.COMPLAINT: "br",
    Act.APPRECIATION: "ba",
    Act.GENERAL_OPINION: "sv ^q bf ^2 b^m",
    Act.STATEMENT_NON_OPINION: "sd",
    Act.CLOSING: "fc",
    Act.OPENING: "fp",
    Act.THANKS: "ft",
    Act.APOLOGY: "fa",
    Act.APOLOGY_RESPONSE: "bd",
    Act.HOLD: "^h",
    Act.BACK_CHANNELING: "b bk bh",
    Act.ABANDON: "% %-",
    Act.OTHER: 'o fo bc by fw fo_o_fw_"_by_bc qrr oo cc co oo_co_cc t1 ^g',
}

#: SWBD-DAMSL tag to act. None marks the tags that the paper leaves unmapped: wh-, open and rhetorical questions,
#: non-verbal sounds and third-party talk. The Switchboard corpus's clustered tags (`aap_am`) are included.
FROM_SWBD_DAMSL: dict[str, Act | None] = {
    **{tag: act for act, tags in _SWBD_TAGS.items() for tag in tags.split()},
    **dict.fromkeys(("qw", "qw^d", "qo", "qh", "x", "t3")),
}

_OPEN_QUESTION = ("Question", "Set-Question", "Choice-Question")
_COMMAND = ("Instruct", "Suggest", "Request", "Offer", "Promise")

#: Act to the ISO 24617-2 communicative functions that it may stand for.
TO_ISO_24617_2: dict[Act, tuple[str, ...]] = {
    Act.FACTUAL_QUESTION: _OPEN_QUESTION,
    Act.OPINION_QUESTION: _OPEN_QUESTION,
    Act.YES_NO_QUESTION: ("Propositional-Question", "Check-Question"),
    Act.TASK_COMMAND: _COMMAND,
    Act.INVALID_COMMAND: _COMMAND,
    Act.POSITIVE_ANSWER: ("Confirm", "Accept-Offer", "Accept-Request", "Accept-Suggest", "Agreement"),
    Act.NEGATIVE_ANSWER: ("Disconfirm", "Decline-Offer", "Decline-Suggest", "Decline-Request", "Disagreement"),
    Act.OTHER_ANSWER: (
        *("Address-Offer", "Address-Request", "Address-Suggest"),
        *("Answer", "Correction", "Disagreement", "Agreement"),
    ),
    Act.COMPLAINT: ("AutoNegative", "AlloNegative"),
    Act.APPRECIATION: ("AutoPositive", "AlloPositive"),
    Act.GENERAL_OPINION: ("Inform",),
    Act.COMMENT: ("AutoPositive", "AutoNegative", "AlloPositive", "AlloNegative"),
    Act.STATEMENT_NON_OPINION: ("Inform", "Init-Self-Introduction", "Return-Self-Introduction"),
    Act.CLOSING: ("Init-Goodbye", "Return-Goodbye"),
    Act.OPENING: ("Init-Greeting", "Return-Greeting"),
    Act.THANKS: ("Thanking", "Accept-Thanking"),
    Act.APOLOGY: ("Apology",),
    Act.APOLOGY_RESPONSE: ("Accept-Apology",),
    Act.HOLD: ("Stalling", "Pausing"),
    Act.BACK_CHANNELING: ("Propositional-Question",),
    Act.ABANDON: (),
    Act.NONSENSE: (),
    Act.OTHER: ("Other",),
}
