"""An asynchronous span gets the work of its own task or greenlet, and of the tasks that it starts."""

import pytest

from support.running import count, exported, folded, pyprof
from support.spans import script

TASKS = """
    import asyncio, contextvars
    others = [contextvars.ContextVar(str(number)) for number in range(int(sys.argv[1]))]
    for variable in others: variable.set(1)

    def mine(): spin(0.01)
    def childs(): spin(0.01)
    def in_thread(): spin(0.01)
    def named(): spin(0.01)
    def nobodys(): spin(0.01)
    def blocked(): time.sleep(0.01)

    async def child():
        await asyncio.sleep(0.01)
        with pyprof.scope("inner"): childs()

    async def request():
        for _ in range(10):
            with pyprof.scope("request"):
                mine()
                blocked()
                await asyncio.gather(child(), asyncio.to_thread(in_thread))
            nobodys()

    async def by_name():
        pyprof.async_start("by name")
        for _ in range(10):
            named()
            await asyncio.sleep(0.02)
        pyprof.async_stop("by name")
        nobodys()

    async def main(): await asyncio.gather(request(), by_name())
    asyncio.run(main())
"""
FUNCTIONS = "mine", "childs", "in_thread", "named", "nobodys"


def owned(span, functions=FUNCTIONS):
    """The functions that a span has all the samples of. It must have none of the others'."""
    inside, everything = folded("run.dtps", "--span", span), folded("run.dtps")
    assert all(count(everything, name) > 20 for name in functions)
    assert all(count(inside, name) in (0, count(everything, name)) for name in functions), inside
    return {name for name in functions if count(inside, name)}


@pytest.mark.parametrize(("trigger", "variables"), [("auto", 0), ("perf", 12), ("ptrace", 300)])
def test_tasks_threads_and_waits_go_to_the_span_that_started_them(trigger, variables):
    pyprof("-o", "run", "--trigger", trigger, *script(TASKS), variables)
    assert owned("request") == {"mine", "childs", "in_thread"}
    assert owned("inner") == {"childs"}
    assert owned("by name") == {"named"}
    assert count(folded("run.dtps", "--span", "request", "--metric", "wall"), "blocked") > 0
    assert count(folded("run.dtps", "--span", "by name", "--metric", "wall"), "mine") == 0
    suspended = folded("run.dtps", "--span", "by name", "--metric", "tasks")
    assert count(suspended, "by_name") == suspended.total() > 0


@pytest.mark.timed
def test_greenlets_keep_their_own_work_even_where_their_spans_happen_to_nest():
    source = """
        import gevent
        def mine(): spin(0.01)
        def named(): spin(0.01)
        def run(function, naps):
            with pyprof.scope(function.__name__):
                for _ in range(naps):
                    function()
                    gevent.sleep(0.001)
        gevent.joinall([gevent.spawn(run, mine, 60), gevent.spawn(run, named, 40)])
    """
    pyprof("-o", "run", *script(source))
    assert owned("mine", ("mine", "named")) == {"mine"}
    assert owned("named", ("mine", "named")) == {"named"}
    suspended = folded("run.dtps", "--span", "named", "--metric", "tasks")
    assert count(suspended, "run") == suspended.total() > 0


def test_system_calls_go_to_the_span_around_them():
    source = """
        for _ in range(30): os.getppid()
        with pyprof.scope("asking"):
            for _ in range(70): os.getppid()
            time.sleep(0.05)
    """
    pyprof("-o", "run", "-spans", "-systemtrace", *script(source))
    calls = folded("run.dtps", "--span", "asking", "--metric", "syscalls")
    assert count(calls, "getppid_[k]") == 70
    assert count(calls, "clock_nanosleep_[k]") == 1


SHOP = """
    import flask, sqlalchemy as sa
    from opentelemetry.instrumentation.sqlalchemy import SQLAlchemyInstrumentor
    from opentelemetry.sdk.trace import TracerProvider
    from sqlalchemy import orm

    class Base(orm.DeclarativeBase): pass
    class Customer(Base):
        __tablename__ = "customers"
        id = sa.Column(sa.Integer, primary_key=True)
        name = sa.Column(sa.Text)
    class Order(Base):
        __tablename__ = "orders"
        id = sa.Column(sa.Integer, primary_key=True)
        customer_id = sa.Column(sa.ForeignKey("customers.id"))
        customer = orm.relationship(Customer)

    engine = sa.create_engine("sqlite://")
    Base.metadata.create_all(engine)
    with orm.Session(engine) as session, session.begin():
        session.add_all(Order(customer=Customer(name="ann")) for _ in range(300))
    provider = TracerProvider()
    provider.add_span_processor(pyprof.otel.SpanProcessor())
    SQLAlchemyInstrumentor().instrument(engine=engine, tracer_provider=provider, skip_dep_check=True)

    def serialize(order):
        return order.customer.name

    app = flask.Flask("shop")
    @app.get("/orders")
    def orders():
        options = [orm.joinedload(Order.customer)] * (sys.argv[1] == "joined")
        with orm.Session(engine) as session:
            session.execute(sa.text("SELECT * FROM customers WHERE name = 'hu" + "sh' OR id = 8675309"))
            return [serialize(order) for order in session.scalars(sa.select(Order).options(*options))]

    app.wsgi_app = pyprof.wsgi(app.wsgi_app)
    for _ in range(3): assert len(app.test_client().get("/orders", buffered=True).json) == 300
"""


@pytest.mark.parametrize("form", ["lazy", "joined"])
def test_an_n_plus_one_is_named_and_a_join_is_not(form):
    pyprof("-o", "run", *script(SHOP), form)
    document = exported("run.dtps")
    repeats = [each["text"] for each in document["findings"] if each["rule"] == "repeated-span"]
    named = "GET /orders makes the same query 300 times, from serialize, line 33"
    assert repeats == [named] * (form == "lazy")
    assert document["spans"]["SELECT * FROM customers WHERE name = ? OR id = ?"]["count"] == 3
