"""The bearer token is the user's name."""

from langgraph_sdk import Auth

auth = Auth()


@auth.authenticate
async def authenticate(authorization):
    if not authorization:
        raise Auth.exceptions.HTTPException(401, "Who are you?")
    return {"identity": authorization.removeprefix("Bearer "), "session_token": "t0p-s3cret"}


@auth.on
async def own(ctx, value):
    value.setdefault("metadata", {})["owner"] = ctx.user.identity
    return {"owner": ctx.user.identity}


@auth.on.store
async def own_items(ctx, value):
    value["namespace"] = (ctx.user.identity, *value["namespace"])
