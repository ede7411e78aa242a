"""The requests that the machine draws."""

from hypothesis import strategies as st

from tests.model.queue import STATES


def options(**optional):
    return st.fixed_dictionaries({}, optional=optional)


def one_of(*values):
    return st.sampled_from(values)


# Few names and few times, so that requests meet each other and timers coincide.
queues = one_of("a", "a", "a", "b")
keys = one_of("k1", "k2", "k3")
groups = one_of("g1", "g2")
bodies = one_of("", b"", "é", b"\xff\x00", "text", b"x" * 300)
headers = one_of({}, {"h": "1"}, {"h": "2", "i": ""})
times = one_of(0, 10, 20, 100, 1000)
lease_times = one_of(10, 20, 100, 5000)
counts = one_of(1, 2, 3, 7, 100)
offsets = one_of(0, 1, 2, 3, 5, 11, 100)
errors = one_of("boom", "other boom", "boom, at such length that it lies on disk", "other " * 40)
picks = st.integers(0, 40)
keeps = one_of(0, 20, 100, 1000, 10**7, 10**7)
priorities = one_of(0, 1, 255)
results = one_of(None, None, "", b"", "é", b"\xff\x00", "result " * 6, b"r" * 5000)
reports = one_of("", "50%", "é" * 20, "p" * 1024)
traits = options(headers=headers, priority=priorities, group=groups, ttl_ms=times, dedup_ms=times)
overrides = options(
    keep_ms=keeps, max_attempts=one_of(0, 1, 2), backoff_ms=one_of(0, 32), backoff_max_ms=one_of(0, 48)
)
replacements = st.fixed_dictionaries(
    {"body": bodies, "key": keys, "replace": st.just(True)}, optional={"max_delay_ms": times}
)
singles = st.one_of(
    st.fixed_dictionaries({"body": bodies}, optional={"key": keys}),
    st.fixed_dictionaries({"body": bodies, "key": keys}),
    replacements,
)
contents = singles | st.fixed_dictionaries({"bodies": st.lists(bodies, min_size=1, max_size=12)})
whens = st.tuples(one_of("delay_ms", "at_ms"), times) | st.just(("at_ms", -50))
settings_but_rates = {
    "lease_ms": lease_times,
    "max_attempts": one_of(0, 1, 2, 3),
    "backoff_ms": one_of(0, 16, 100),
    "backoff_max_ms": one_of(0, 40, 1000),
    "dedup_ms": times,
    "ttl_ms": one_of(0, 0, 100, 1000),
    "keep_ms": keeps,
    "max_messages": one_of(0, 0, 5, 20),
    "max_bytes": one_of(0, 0, 10, 400, 1000),
    "paused": one_of(False, False, False, True),
}
changes = options(**settings_but_rates, rate_per_s=one_of(0, 0, 2, 100))
patterns = st.dictionaries(one_of("*", "a", "a*", "*a", "b*"), options(**settings_but_rates), max_size=3)


# A draft is a request whose picks the machine has yet to turn into live ids and leases.
def draft(ops, /, **fields):
    return st.tuples(one_of(*ops.split()), st.fixed_dictionaries(fields))


def maybe(strategy):
    return st.none() | strategy


targets = picks | keys
whiches = maybe(st.lists(picks, max_size=3))
sources = queues | one_of(["b", "a"], ["a", "b"])
entries = st.fixed_dictionaries(
    {"content": singles}, optional={"traits": traits, "overrides": overrides, "when": whens}
)
debounces = draft(
    "put", queue=queues, content=replacements, traits=traits, overrides=overrides, when=maybe(whens)
)
lists = draft(
    "put",
    queue=queues,
    messages=st.lists(entries, max_size=5),
    traits=traits,
    overrides=overrides,
    when=maybe(whens),
)
puts = st.one_of(
    draft("put", queue=queues, body=bodies),
    draft("put", queue=queues, content=contents, traits=traits),
    draft("put", queue=queues, content=contents, traits=traits, when=whens),
    draft("put", queue=queues, content=contents, traits=traits, overrides=overrides, when=maybe(whens)),
    debounces,
    lists,
)
takes = st.one_of(
    draft("take", queue=sources, max=counts, lease_ms=maybe(lease_times), expire_on_close=st.booleans()),
    draft("take pop", queue=sources, max=maybe(counts)),
)
settlements = st.one_of(
    draft("ack release", lease=picks, which=whiches),
    draft("ack", lease=picks, which=maybe(st.lists(picks, min_size=1, max_size=1)), result=results),
    draft("release", lease=picks, which=whiches, delay_ms=times),
    draft("nack", lease=picks, which=whiches, delay_ms=maybe(times), error=maybe(errors), dead=st.booleans()),
)
cancels = draft("cancel", queue=queues, target=targets, force=st.booleans(), must=st.booleans())
progresses = draft("progress", lease=picks, held=picks, value=reports)
inserts = draft("insert", queue=queues, offset=offsets, body=bodies, headers=maybe(headers))
reprioritisations = draft("reschedule", queue=queues, target=targets, when=maybe(whens), priority=priorities)
edits = st.one_of(
    cancels,
    progresses,
    reprioritisations,
    draft("extend", lease=picks, lease_ms=lease_times),
    draft("reschedule", queue=queues, target=targets, when=whens),
    inserts,
    draft("redrive", queue=queues, which=whiches),
)
atomics = draft("atomic", ops=st.lists(puts | settlements | cancels, max_size=5))
configures = draft("configure", queue=queues, settings=changes)
purges = draft(
    "purge",
    queue=queues,
    state=one_of("ready", "delayed", "dead", "done", "all"),
    some=maybe(st.lists(picks, max_size=6)),
)
removals = purges | draft("remove", queue=queues, offset=offsets, max=maybe(counts))
reads = st.one_of(
    draft("get", queue=queues, target=targets),
    draft("peek", queue=queues, state=maybe(one_of(*STATES)), offset=maybe(offsets), max=maybe(counts)),
    draft("stats", queue=queues),
)
acks = draft("ack", lease=picks, which=maybe(st.lists(picks, min_size=1, max_size=1)))
plain = st.one_of(
    draft("put", queue=queues, body=bodies),
    draft("put", queue=queues, bodies=st.lists(bodies, min_size=2, max_size=6), headers=maybe(headers)),
    draft("take", queue=queues),
    draft("take", queue=queues, lease_ms=lease_times),
    acks,
)
others = draft("compact ping") | draft("hello", version=one_of(1, 2), name=maybe(one_of("ann", "w" * 255)))
anything = puts | takes | settlements | edits | atomics | configures | removals | reads | others

tenants = one_of("t", "t", "u", "v", "é")
rates = one_of(0, 0.25, 0.7, 2.5, 30, 100)
weights = one_of(1, 2, 3, 5, 1000)
limits = options(
    concurrency=one_of(0, 0, 3, 8),
    rate_per_s=one_of(0) | rates,
    tenant_concurrency=one_of(0, 1, 2, 4),
    tenant_rate_per_s=rates,
    rate_burst=one_of(0, 1, 3, 8),
)
own_limits = options(
    weight=weights, concurrency=one_of(0, 1, 3), rate_per_s=rates, paused=one_of(False, False, True)
)
sometimes = one_of(None, None, False, True)
limitings = draft("configure", queue=queues, settings=limits) | draft(
    "configure",
    queue=queues,
    tenant=tenants,
    settings=maybe(own_limits),
    reset=sometimes,
    lift_hold=sometimes,
)
holds = draft(
    "release", lease=picks, which=whiches, delay_ms=one_of(10, 100, 5000), hold_tenant=st.just(True)
)
listings = st.one_of(
    draft("tenants", queue=queues, order=one_of(None, "name"), after=maybe(tenants), max=maybe(counts)),
    draft("tenants", queue=queues, order=one_of("ready"), max=maybe(counts)),
)
