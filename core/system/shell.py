"""Quotes commands for the user's shell."""

import platform
import re
import shlex


def quoted(word: str) -> str:
    """As one argument in this system's shell. On Windows that is PowerShell, and cmd too where a form suits both."""
    if platform.system() != "Windows":
        return shlex.quote(word)
    if re.fullmatch(r"[\w./\\:=-]+", word):
        return word
    if re.fullmatch(r"[\w ./\\:=*?()\[\]&;,@#+'-]+(?<!\\)", word):
        return f'"{word}"'
    return "'" + re.sub("['‘’‚‛]", r"\g<0>\g<0>", word) + "'"  # PowerShell takes each of these for a quote.
