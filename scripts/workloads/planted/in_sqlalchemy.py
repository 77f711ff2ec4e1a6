"""Async SQLAlchemy, which runs its ORM in greenlets. The hot function is called there, between queries."""

import asyncio

import planted
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine


def handle(session, seed):
    return session.scalar(
        text("SELECT :value + 1"), {"value": planted.work(session.scalar(text(f"SELECT {seed}")))}
    )


async def request(engine, seed):
    async with AsyncSession(engine) as session:
        return await session.run_sync(handle, seed)


async def main():
    engine = create_async_engine("sqlite+aiosqlite:///empty.sqlite")
    print(await asyncio.gather(*(request(engine, seed) for seed in range(80))))
    await engine.dispose()


asyncio.run(main())
