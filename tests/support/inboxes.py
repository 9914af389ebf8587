"""An HTTP server and an SMTP server on loopback, which keep what is sent to them."""

import asyncio
import email
import email.policy
from collections import defaultdict
from contextlib import asynccontextmanager

from aiohttp import web
from aiosmtpd.smtp import SMTP

from tests.support.service import until


class Inboxes:
    def __init__(self):
        self.posts = defaultdict(list)  # by the first part of the path; those that were accepted
        self.requests = []
        self.failing = set()  # first parts that get a 500
        self.hanging = set()  # first parts that get no answer until the end
        self.mails = []
        self.closing = asyncio.Event()

    async def received(self, name, count=1):
        await until(lambda: len(self.posts[name]) >= count)
        return self.posts[name]

    async def handle_post(self, request):
        name, body = request.path.split("/")[1], await request.json()
        self.requests.append(request)
        if name in self.hanging:
            await self.closing.wait()
        if name in self.failing:
            return web.Response(status=500)
        self.posts[name].append(body)
        return web.Response(text="ok")

    async def handle_DATA(self, server, session, envelope):
        self.mails.append(
            (envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.default))
        )
        return "250 OK"


@asynccontextmanager
async def serving_inboxes():
    inboxes, app = Inboxes(), web.Application()
    app.router.add_post("/{path:.*}", inboxes.handle_post)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    loop = asyncio.get_running_loop()
    smtp = await loop.create_server(lambda: SMTP(inboxes, hostname="localhost"), "127.0.0.1", 0)
    inboxes.http = f"127.0.0.1:{runner.addresses[0][1]}"
    inboxes.smtp = f"127.0.0.1:{smtp.sockets[0].getsockname()[1]}"
    try:
        yield inboxes
    finally:
        inboxes.closing.set()
        smtp.close()
        await runner.cleanup()
