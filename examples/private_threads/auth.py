"""Each user gets their own threads, assistants, crons and corner of the store.

Clients send `Authorization: Bearer <JWT>`, signed with JWT_SECRET. It needs `pip install pyjwt langgraph-sdk`.
"""

import os

import jwt
from langgraph_sdk import Auth

KEY = jwt.Key.load(os.environ["JWT_SECRET"], "HS256")
auth = Auth()


@auth.authenticate
async def from_bearer_token(authorization):
    scheme, _, token = (authorization or "").partition(" ")
    try:
        claims = jwt.decode(token, KEY, algorithms=["HS256"], options={"require": ["sub", "exp"]})
    except jwt.InvalidTokenError:
        claims = None
    if claims is None or scheme.lower() != "bearer":
        raise Auth.exceptions.HTTPException(401, "Send a valid bearer token")
    return {"identity": claims["sub"], "permissions": claims.get("scope", "").split()}


@auth.on
async def own_records(ctx, value):
    """Stamps what is written with its owner, and lets only the owner find it."""
    owner = {"owner": ctx.user.identity}
    if ctx.action in ("create", "update", "create_run"):
        value["metadata"] = {**(value.get("metadata") or {}), **owner}
    return owner


@auth.on.store
async def own_namespace(ctx, value):
    # A label cannot hold a dot, and an identity is often an email address.
    value["namespace"] = (ctx.user.identity.encode().hex(), *(value.get("namespace") or ()))
