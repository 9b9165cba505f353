"""A web service that keeps each account's balance from a topic of payments, and serves it. See README.md."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel

from tailrace import Application, StreamsBuilder, UnavailableError


class Payment(BaseModel):
    cents: int


class Balance(BaseModel):
    cents: int = 0
    payments: int = 0


def add(_account: str, payment: Payment, balance: Balance) -> Balance:
    return Balance(cents=balance.cents + payment.cents, payments=balance.payments + 1)


builder = StreamsBuilder()
payments = builder.stream(os.environ.get("PAYMENTS_TOPIC", "payments"), value=Payment)
payments.group_by_key().aggregate(Balance, add, value=Balance, name="balances")

streams = Application(
    builder,
    {
        "application.id": os.environ.get("APPLICATION_ID", "balances"),
        "bootstrap.servers": os.environ["BOOTSTRAP_SERVERS"],
        "state.dir": os.environ["STATE_DIR"],
    },
    listen=os.environ.get("STREAMS_LISTEN", "127.0.0.1:0"),  # where the instances ask each other
)
balances = streams.query_async("balances", timeout=10)


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    await asyncio.to_thread(streams.start)
    try:
        yield
    finally:
        await asyncio.to_thread(streams.close)  # which hands the tasks over


api = FastAPI(lifespan=lifespan)


@api.get("/accounts/{account}")
async def balance_of(account: str) -> Balance:
    balance: Balance | None = await balances.get(account)
    if balance is None:
        raise HTTPException(404, "No such account")
    return balance


@api.get("/accounts")
async def accounts(prefix: str = "") -> dict[str, Balance]:
    return {row.key: row.value async for row in balances.scan(prefix=prefix, limit=100)}


@api.get("/health")
async def health() -> JSONResponse:
    verdict = streams.health()
    body = {"state": verdict.state, "problems": [problem.message for problem in verdict.problems]}
    return JSONResponse(body, 200 if verdict.ok else 503)


@api.get("/metrics")
def metrics() -> Response:
    return Response(streams.metrics(), media_type=CONTENT_TYPE_LATEST)


@api.exception_handler(UnavailableError)
async def try_again(_: Request, error: UnavailableError) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 503, {"Retry-After": "1"})
