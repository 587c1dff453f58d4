"""A FastAPI service that limits each x-user. A real one takes the user from its authentication."""

from fastapi import FastAPI, Response

from limiterd.asgi import RateLimitMiddleware

app = FastAPI()
app.add_middleware(RateLimitMiddleware, key=lambda request: request.headers.get("x-user"))


@app.get("/")
async def hello() -> Response:
    return Response("hello\n")
