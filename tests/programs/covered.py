"""Every kind of control flow, for -coverage. It is deterministic, and imports nothing."""


def choices(n):
    total = 0
    for i in range(n):
        if i % 3 == 0 and i % 2 == 0:
            total += 1
        elif i % 5 == 0 or i > 27:
            continue
        else:
            total += 2 if i % 2 else 3
        if i == 22:
            break
    else:
        total = -total
    while total > 9:
        total -= 7
    return total or None


def one_liners(n):
    total = 0
    for i in range(n): total += i  # fmt: skip  # noqa: E701
    while n: n -= 1  # fmt: skip  # noqa: E701
    odd = [i for i in range(total) if i % 2]
    left = iter(odd)
    try:
        while True: next(left)  # fmt: skip  # noqa: E701
    except StopIteration:
        pass
    return sum(x * y for x in odd[:3] for y in odd if 3 < y < 9), {i: (lambda: 1)() for i in odd}


class Guard:
    def __init__(self, swallows):
        self.swallows = swallows

    def __enter__(self):
        return self

    def __exit__(self, *details):
        return self.swallows

    def __bool__(self):
        return self.swallows if self.swallows is not None else fail(1)

    def never_called(self):
        if self.swallows:
            return "never"


def fail(n):
    if n % 2:
        raise ValueError(n)
    return range(n)


def exceptions(n):
    try:
        with Guard(n % 3 == 0):
            for _ in fail(n):
                n += 1
        if Guard(None if n == 8 else n > 4):
            n = 0
    except KeyError:
        n = "never"
    except ValueError as error:
        if n == 5:
            raise
        n = str(error)
    finally:
        n = [n]
    return n


def counting(n):
    try:
        for i in range(n):
            if (yield i):
                return "stopped"
    except KeyError:
        yield "caught"


def delegating(n):
    result = yield from counting(n)
    yield result or (yield from [1, 2])


class Later:
    def __await__(self):
        yield

    def __aiter__(self):
        self.left = 3
        return self

    async def __anext__(self):
        await self
        if not self.left:
            raise StopAsyncIteration
        self.left -= 1
        return self.left


async def waiting():
    async for item in Later():
        if item:
            await Later()
    return await doubled(2)


async def doubled(n):
    return 2 * n


def matching(value):
    match value:
        case [first, *_] if first:
            return first
        case {"key": 1} | None:
            return 1
        case str():
            return "never"


def recursive(n):
    return n if n < 2 else recursive(n - 1) + recursive(n - 2)


def main():
    print([choices(n) for n in (0, 5, 30)], one_liners(6), recursive(7))
    for n in range(10):
        try:
            print(exceptions(n))
        except ValueError:
            print("raised")
    print(list(delegating(3)), [matching(value) for value in ([1], [0], None, {"key": 1}, {"key": 2})])
    for act in (lambda it: it.send(True), lambda it: it.throw(KeyError), lambda it: it.close()):
        generator = delegating(5)
        next(generator)
        print(act(generator))
        generator.close()
    print(len(list(waiting().__await__())))


main()
