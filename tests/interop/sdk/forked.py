"""An application for gunicorn's --preload, whose client is used both before the fork and after."""

import os

from flask import Flask

from limiterd import Client
from limiterd.wsgi import RateLimitMiddleware

client = Client(fail_open=False)
assert client.allow("the parent")

site = Flask(__name__)
site.add_url_rule("/", view_func=lambda: str(os.getpid()))
app = RateLimitMiddleware(site, client=client)
