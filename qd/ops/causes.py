"""What an error comes down to: the line of it that says most, and that line without its varying parts.

Whoever may nack chooses the text. So backtracking is bounded, and most patterns see one line, cut short.
"""

import re
from functools import lru_cache

NUMBER, VALUE, TIME, EMAIL, ADDRESS, PATH = "<n>", "<value>", "<time>", "<email>", "<ip>", "<path>"
PLACEHOLDERS = NUMBER, VALUE, TIME, EMAIL, ADDRESS, PATH
"""Ids share that of numbers, since a random id now and then has only digits."""
BECAUSE = "←"
"""Stands between an error and the one beneath it."""
CUT = "…"

_SHOWN_CHARACTERS = 200
_END_CHARACTERS = 70
_READ_CHARACTERS = 512
_TO_ZEROS = bytes.maketrans(b"123456789", b"000000000")
_TAIL_OF_HEX = re.compile(rb"0(?<!00)(?<!0-0)[0-]*+[a-f][0a-f-]*+")

# The line that says most.
_COLOUR = re.compile(r"\x1b\[[0-9;]*+m")
_GAP = re.compile(r" \[\.\.\. \d++ bytes \.\.\.\] ")
_EXCEPTION = r"[\w.$\\]{0,200}(?:Error|Exception|ExceptionGroup)\b"
_BEGINS_WITH_EXCEPTION = re.compile(_EXCEPTION).match
_COMPLAINT = re.compile(rf"^(?:{_EXCEPTION}|Exception in |PHP Fatal |(?i:panic|fatal|error)\b).*", re.M)
_PYTHON_FRAME = '  File "'
_UNINDENTED = re.compile(r"^\S.*", re.M)
_MARGIN_OF_GROUP = re.compile(r"^ ++[|+] ?", re.M)
_CAUSED_BY = "\nCaused by"
_STACK = re.compile(
    r'^([ |]*+)File ".*(?:\n\1  .*)*+|^[ \t]++at .*|Traceback \(most recent call last\):', re.M
)

# Its varying parts, word by word.
_QUOTED = re.compile(
    r"""(?<![\w'"`])(?:
        [bu]?'(?:[^'\\]++|\\.?|'(?=\w))*+'? | [bu]?"(?:[^"\\]++|\\.?)*+"? | `[^`']*+[`']?
        | [“„][^”“]*+[”“]? | ‘[^’]*+’? | «[^»]*+»? | 「[^」]*+」?
        | (?<=\)=\()[^)]++  # As in PostgreSQL's `Key (name)=(Ann)`.
    )""",  # noqa: RUF001
    re.X | re.A,
)
_KEY = re.compile(r"""["'][A-Za-z_-]++["']:""")
_BEFORE_PROSE = re.compile(
    r"""(?:\b(?:error|message|msg|reason|detail|code|type)["']: ?|\b(?:err|error|msg)=)$"""
)
_BEFORE_ARGUMENT = re.compile(r"(?:Error\(|Exception\(|\(\d{3,4}, )$")
_HTTP_STATUS = re.compile(r"'\d{3} [A-Z][A-Za-z ]++'")
# Scripts without spaces. Their words end a path or an address, unless they follow a slash.
_UNSPACED = "\u0e00-\u0e7f\u3000-\u9fff\uac00-\ud7af\uff00-\uffef"
_UNSPACED_WORDS = re.compile(rf"((?<![/\\{_UNSPACED}])[{_UNSPACED}]++)")
_BASE64 = re.compile(r"(?<![\w./+-])(?!/?[a-z]{3,}/|/v\d/)[A-Za-z0-9+/]{20,}+=*+(?![\w-]|\.\w)")
_URL = re.compile(r"(?<![\w+.-])([a-z][\w+.-]*+://)(?:[^/?#@]*+@)?([^/?#]*+)(.*)", re.I)
_PATH = re.compile(r"(?<![\w./~-])(?:[\w.~-]*+/[^/]++/|[\w.~-]*+/[^/.]++\.\w|/\w|[A-Za-z]:\\).*")
_ROUTE = re.compile(r"[.~]*+/?(?:(?:api|v\d)/)*+(?:[A-Za-z_-]++(?:/|$))?")
_VARYING = re.compile(
    r"""(?P<email>(?<![\w.+%-])(?<!\w')\w(?:[\w.+%-]|'(?=\w))*+@[\w-]++(?:\.[\w-]++)++)
    | (?<![\w:])(?P<mac>(?i:[\da-f]{2}(?::[\da-f]{2}){5}))(?!\w|:[\w:])
    | (?<![\w.:-])(?P<address>
        \d{1,3}(?:\.\d{1,3}){3}(?::\d++)?(?![\w-])
        | \[?(?=[\da-f:]{0,30}::|(?:[\da-f]{1,4}:){7})(?=[a-f:]{0,30}\d)
          [\da-f:]{2,38}(?:[\da-f]|(?<=:):)(?:(?:\.\d++){3})?(?:%\w++)?(?!\w)\]?(?::\d++)?
    )
    | (?<![\w-])(?P<time>
        (?:\d{4}-\d\d-\d\d(?:T[\d:]++)?|\d\d?:\d\d:\d\d)(?:[.,]\d++)?(?:Z|[+-]\d\d:?\d\d)?(?![\w-])
    )
    | (?P<token>[0-9A-Za-zÀ-ɏµμ_-]++)""",
    re.X,
)
_PLACEHOLDER_OF = {"email": EMAIL, "mac": NUMBER, "address": ADDRESS, "time": TIME}
# What tells an id from a name.
_TERMS = (
    "utf8 utf-8 utf-16 latin1 latin-1 base64 sha1 sha256 sha-256 md5 crc32 ipv4 ipv6 int32 int64 "
    "float64 s3 ec2 k8s x509 oauth2 http2 http404 psycopg2 urllib3 boto3 sqlite3 jinja2 mysql2 python3"
)
_TERMS_AND_SHAPES = f"{_TERMS} {_TERMS.encode().translate(_TO_ZEROS).decode()}".split()
_TERM = re.compile(rf"(?<![^_-])(?i:{'|'.join(_TERMS_AND_SHAPES)})(?![a-z\d])")
_PLAINLY_AN_ID = re.compile(r"\D*+\d|[a-f]{7,}$|[A-F]{7,}$|(?:[a-z]++_)++(?=[a-z]*+[A-Z])[A-Za-z]{8,}$")
_MIXED_CASE = re.compile(r"[a-z][A-Z]|[A-Z]{2}[a-z]")
_PART_OF_NAME = re.compile(r"[A-Z]?[a-z]{2,}")
_SPEAKABLE = re.compile(
    r"(?:thr|s?[cptbdfg][hlr]?|s[hklmnw]|w[hr]|qu|[hjklmnrsvwz])?"
    r"(?:[aeiouy]{1,2}(?:qu|bj|[^aeiouqj]){0,4}+)++|https?",
    re.I,
)
_SHORTEST_RANDOM_WORD = 8

# What spans several words.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_DAY = r"(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?"
_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    r"|(?:Sep|Nov|Dec)(?:t?ember)?|Oct(?:ober)?)"
)
_DATE = re.compile(
    rf"(?:\b{_DAY},? )?(?:<n> {_MONTH}\b|\b{_MONTH} <n>|<time>)(?:,? (?:<n>|<time>|[AP]M\b|UTC\b|GMT\b))*+"
)
_REPEATED = re.compile(rf"({'|'.join(PLACEHOLDERS)})(?:(?:[.,:/+]|, | )\1)++")


def headline(error: str) -> str:
    return _shortened(" ".join(_telling_line(error).split()))


def cause_of(error: str) -> str:
    line = _telling_line(error)
    if is_cut := len(line) > _READ_CHARACTERS or " [... " in line:
        # Where a text was cut depends on the length of its ids.
        line = _GAP.split(line, 1)[0][:_READ_CHARACTERS]
        line = line.rpartition(" ")[0] or line
    # Errors of one kind have few shapes, so most are known. Only a name such as `utf-8` needs its digits.
    shape = _TAIL_OF_HEX.sub(b"0a", (raw := line.encode()).translate(_TO_ZEROS))
    cause = _general_line(shape, is_cut)
    return _general_line(raw, is_cut) if "0" in cause else cause


def without_stack(error: str) -> str:
    """What it says, apart from where: frames are full of line numbers and names that have no part in it."""
    return _STACK.sub("", _COLOUR.sub("", error))


def _shortened(line: str) -> str:
    return line if len(line) <= _SHOWN_CHARACTERS else line[: _SHOWN_CHARACTERS - 1] + CUT


def _telling_line(error: str) -> str:
    if "\x1b" in error:
        error = _COLOUR.sub("", error)
    line, _, rest = error.strip().partition("\n")
    if not rest:
        return line
    if not _BEGINS_WITH_EXCEPTION(line):
        line = _outermost_of_python(error) or _first_complaint(error) or line
    line = line.rstrip()
    if line.endswith((":", "[", "{")):
        goes_on = without_stack(error.partition(line)[2]).partition(_CAUSED_BY)[0]
        line = " ".join([line, *goes_on.strip().splitlines()[:1]])
    beneath = _beneath(line, error)
    return f"{line} {BECAUSE} {beneath}" if beneath and beneath.rpartition(": ")[2] not in line else line


def _outermost_of_python(error: str) -> str | None:
    """A traceback ends with it. One that has lost its end still tells where it was."""
    if "Exception Group Traceback" in error:
        error = _MARGIN_OF_GROUP.sub("", error.partition("\n  +-+")[0])
    if (last_frame := error.rfind(_PYTHON_FRAME)) < 0:
        return None
    frame, _, rest = error[last_frame:].partition("\n")
    return found[0] if (found := _UNINDENTED.search(rest)) else frame.strip()


def _first_complaint(error: str) -> str | None:
    """In what a program printed."""
    return found[0] if (found := _COMPLAINT.search(error)) else None


def _beneath(line: str, error: str) -> str | None:
    """For a wrapper that says little by itself, such as `fetch failed`."""
    if "ExceptionGroup" in line:
        members = _MARGIN_OF_GROUP.sub("", error.rpartition("+-+-")[2].partition("\n")[2])
        first = members.partition("\n-----")[0]
        return _outermost_of_python(first) or first.partition("\n")[0]
    if (root := error.rfind(_CAUSED_BY)) < 0:
        return None
    return error[root + len(_CAUSED_BY) :].partition("\n")[0].strip(": \r")


def _without_value(quoted: re.Match[str]) -> str:
    """Quotes also surround the keys of JSON, and the very message of a wrapped error."""
    line, start, text = quoted.string, quoted.start(), quoted[0]
    before = line[max(0, start - 12) : start]
    is_key = _KEY.match(line, start) and before.rstrip().endswith(("{", ",")) and "{" in line
    is_argument = " " in text and _BEFORE_ARGUMENT.search(before)
    is_status = before.endswith("error ") and _HTTP_STATUS.fullmatch(text)
    is_prose = before.endswith((":", ": ", "=")) and _BEFORE_PROSE.search(before)
    if not (is_key or is_argument or is_status or is_prose):
        return VALUE
    inside = 2 if text.startswith(("b", "u")) else 1
    return text[:inside] + _QUOTED.sub(VALUE, text[inside:-1].replace('\\"', '"')) + text[-1]


@lru_cache(maxsize=2048)
def _general_line(raw: bytes, is_cut: bool) -> str:
    line = " ".join(map(_general_word, _QUOTED.sub(_without_value, raw.decode()).split()))
    line = _REPEATED.sub(r"\1", _DATE.sub(TIME, line))
    line = _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", line)
    if is_cut or len(line) <= _SHOWN_CHARACTERS:
        return _shortened(line)
    # A long message tends to end with the error that it wraps.
    return line[: _SHOWN_CHARACTERS - _END_CHARACTERS - 1] + CUT + line[-_END_CHARACTERS:]


@lru_cache(maxsize=2048)
def _general_word(word: str) -> str:
    if word.isdigit():
        return NUMBER
    if not word.isascii() and len(parts := _UNSPACED_WORDS.split(word)) > 1:
        return "".join(part if index % 2 else _general_word(part) for index, part in enumerate(parts))
    if "://" not in word:
        word = _BASE64.sub(lambda found: NUMBER if _is_id(found[0]) else found[0], word)
    if "/" in word or "\\" in word:
        bare = word.rstrip(".,:;)]}'\"")
        if url := _URL.search(bare.partition("?")[0]):
            start = _general_tokens(bare[: url.start()]) + url[1] + _general_tokens(url[2])
            return start + _general_path(url[3]) + word[len(bare) :]
        if path := _PATH.search(bare):
            return _general_tokens(bare[: path.start()]) + _general_path(path[0]) + word[len(bare) :]
    return _general_tokens(word)


def _general_path(path: str) -> str:
    """Its first name tells what kind of thing it is. Any later one may be a user's or a file's."""
    path = path.partition("?")[0]
    route = found[0] if (found := _ROUTE.match(path)) else ""
    if _is_id(route.rstrip("/").rpartition("/")[2]):
        route = route[: route.rstrip("/").rfind("/") + 1]
    return _general_tokens(route).replace(f"{NUMBER}/", f"v{NUMBER}/") + (PATH if route != path else "")


def _general_tokens(text: str) -> str:
    return _VARYING.sub(_placeholder, text)


def _placeholder(found: re.Match[str]) -> str:
    if found.lastgroup != "token":
        return _PLACEHOLDER_OF[str(found.lastgroup)]
    return NUMBER if _is_id(found[0]) else found[0]


def _is_id(token: str) -> bool:
    if token.endswith(("Error", "Exception")):
        return False
    if _PLAINLY_AN_ID.match(_TERM.sub("", token)):
        return True
    if len(token) < _SHORTEST_RANDOM_WORD or not _MIXED_CASE.search(token):
        return False
    # Unlike a name in camel case, random letters can hardly be spoken.
    spoken = list(map(len, filter(_SPEAKABLE.fullmatch, _PART_OF_NAME.findall(token))))
    return max(spoken, default=0) < 4 or 2 * sum(spoken) < len(token)
