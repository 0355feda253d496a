from contextlib import asynccontextmanager

from fastapi import APIRouter, FastAPI, Request
from fastapi.responses import JSONResponse, PlainTextResponse
from pydantic import BaseModel


@asynccontextmanager
async def lifespan(app):
    app.state.greeting = "hello"
    yield {"pool": "open"}
    print("the project's app has closed")


app, extras = FastAPI(lifespan=lifespan), APIRouter(prefix="/extras")


class Thread(BaseModel):
    yarn: str


@app.middleware("http")
async def sign(request, call_next):
    response = await call_next(request)
    response.headers["x-signed"] = request.app.state.greeting
    return response


@app.exception_handler(LookupError)
async def teapot(request, error):
    return JSONResponse({"missing": str(error)}, 418)


@app.get("/hello")
async def hello(request: Request):
    user = request.scope.get("user")
    return {"greeting": request.app.state.greeting, "pool": request.state.pool, "user": user and user.identity}


@app.get("/lost")
async def lost():
    raise LookupError("thing")


@extras.post("/spools/")
async def spool(thread: Thread) -> Thread:
    return thread


app.include_router(extras)
app.mount("/", PlainTextResponse("the front page"))
