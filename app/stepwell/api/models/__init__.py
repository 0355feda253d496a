"""Request bodies, and the replies' shapes for the OpenAPI document."""
