"""Adapters from each recogniser's messages to a session's calls. None of them imports a vendor's SDK."""

from midas_client.recognisers.adapter import Adapter
from midas_client.recognisers.streaming import Amazon, AssemblyAI, Azure, Deepgram, Google, Vosk
from midas_client.recognisers.whole import NBest, Whisper

__all__ = ["Adapter", "Amazon", "AssemblyAI", "Azure", "Deepgram", "Google", "NBest", "Vosk", "Whisper"]
