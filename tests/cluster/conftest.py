from support.servers import postgres_url, redis_url, temporal_address  # noqa: F401
