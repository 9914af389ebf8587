"""What the dispatcher makes of ID tokens. tests/sign_on gets them from a real provider."""

import asyncio
import base64
import json
import ssl
import time

import grpc
import pytest
from joserfc import jwt
from joserfc.jwk import OctKey

from dispatcher.model.errors import Invalid
from dispatcher.model.sign_on import Registration
from dispatcher.server import SignOnConfig
from dispatcher.server.auth import sign_on
from tests.support.authority import Authority
from tests.support.issuer import new_key
from tests.support.service import Api, job, refused, until

ADA = "ada@example.org"
QUEUES = [
    {"name": "research", "groups": ["/ml/Research Team"]},
    {
        "name": "vision",
        "parent": "research",
        "users": ["Ada@Example.org", "ada"],
        "share_by": "SHARE_BY_USER",
    },
    {"name": "ads", "groups": ["ads"]},
]


@pytest.fixture
async def person(issuer, service):
    await service.restart(sign_on=issuer.config())
    await service.admin.ApplyFleet(fleet={"queues": QUEUES, "admin_groups": {"names": ["ops"]}})
    return lambda *arguments, **claims: Api(service, issuer.id_token(*arguments, **claims))


def encoded(value):
    return base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")


async def test_only_the_provider_s_current_tokens_for_this_client_are_accepted(issuer, service, person):
    await person(ADA, aud=["other", "dispatcher"], azp="dispatcher", iat=int(time.time()) + 30).ListJobs()
    header, claims, signature = issuer.id_token(ADA).split(".")
    admin_claims = issuer.id_token(ADA, "ops").split(".")[1]
    plain = json.loads(base64.urlsafe_b64decode(claims + "=="))
    public_key_as_secret = OctKey.import_key(json.dumps(issuer.key.as_dict(private=False)))
    for token, fault in [
        (issuer.id_token(ADA, iss="https://elsewhere.invalid"), "not from the issuer"),
        (issuer.id_token(ADA, aud="other"), "another audience"),
        (issuer.id_token(ADA, aud=["other", "dispatcher"], azp="other"), "another audience"),
        (issuer.id_token(ADA, lasts=-1), "has expired"),
        (issuer.id_token(ADA, lasts=-3600), "has expired"),
        (issuer.id_token(ADA, nbf=time.time() + 3600), "not valid yet"),
        *((issuer.id_token(ADA, **{claim: None}), "the ID token") for claim in ("iss", "aud", "sub", "exp")),
        (issuer.id_token(ADA, exp="soon"), "claim exp"),
        (issuer.id_token(ADA, exp=float("inf")), "claim exp"),
        (issuer.id_token(ADA, key=new_key()), "signature"),
        (f"{header}.{admin_claims}.{signature}", "signature"),
        (f"{encoded({'alg': 'none'})}.{claims}.", "signature"),
        (jwt.encode({"alg": "HS256", "kid": issuer.key.kid}, plain, public_key_as_secret), "signature"),
        (f"{header}.{encoded([1])}.{signature}", "malformed"),
        ("ey.no.token", "malformed"),
        (issuer.id_token(ADA, email_verified=False), "not verified"),
        (issuer.id_token("ada\n"), "not a valid name"),
        (issuer.id_token("dispatcher"), "for the dispatcher itself"),
    ]:
        with refused("UNAUTHENTICATED", fault):
            await Api(service, token).ListJobs()


async def test_users_and_groups_give_queues_and_a_change_needs_no_new_login(service, person):
    ada, bob = person(ADA), person("bob", "/ml/Research Team", "ads", *(f"group-{n}" for n in range(1500)))
    assert (await ada.GetIdentity()).queues == ["vision"]
    assert (await bob.GetIdentity()).queues == ["ads", "research", "vision"]
    [hers] = await ada.submit(job(queue=""))
    assert (hers.user, hers.queue) == (ADA, "vision")
    with refused("PERMISSION_DENIED", "may use only vision"):
        await ada.submit(job(queue="ads"))
    assert [q.spec.name for q in (await ada.ListQueues()).queues if q.spec.users or q.spec.groups] == [
        "vision"
    ]
    with refused("PERMISSION_DENIED"):
        await bob.ListTokens()
    await service.admin.ApplyFleet(fleet={"admin_groups": {"names": ["ads"]}})
    await bob.ApplyFleet(fleet={"queues": [{"name": "vision", "parent": "research"}]})
    await service.restart()
    await bob.ListTokens()
    with refused("PERMISSION_DENIED", "may use no queue"):
        await ada.ListJobs()
    await bob.ApplyFleet(fleet={"admin_groups": {}})
    with refused("PERMISSION_DENIED"):
        await bob.ListTokens()


async def test_a_person_is_their_subject_and_never_the_token_of_their_name(service, person):
    first, token = person("ada", sub="1"), await service.token("ada", queues=["vision"])
    renamed, namesake = person(ADA, sub="1"), person("ada", sub="2")
    [hers], [_] = await first.submit(job("hers", queue="")), await token.submit(job("its", queue=""))
    await first.SetSecret(name="KEY", value="hush")
    [vision] = (queue for queue in (await token.ListQueues()).queues if queue.spec.name == "vision")
    assert [(share.user, share.waiting) for share in vision.users] == [("ada", 1), ("ada", 1)]
    for api, owns in [(token, False), (namesake, False), (renamed, True)]:
        assert (hers.id in [each.id for each in (await api.ListJobs(mine=True)).jobs]) == owns
        assert bool((await api.ListSecrets()).secrets) == owns
        if not owns:
            with refused("PERMISSION_DENIED", "belongs to"):
                await api.ForwardPort(job=hers.id, port=80).read()
        [result] = (await api.CancelJobs(selection={"jobs": [hers.id]})).results
        assert result.refusal.code == (0 if owns else grpc.StatusCode.PERMISSION_DENIED.value[0])


async def test_other_claims_can_name_people_and_groups(issuer, service, person):
    assert (await person(ADA, email=None, groups="ads").GetIdentity()).name == f"id-of-{ADA}"
    assert (await person("bob", groups="ads").GetIdentity()).queues == ["ads"]
    await service.restart(sign_on=issuer.config(user_claim="upn", groups_claim="realm_access.roles"))
    identity = await person(ADA, "ops", upn="al", realm_access={"roles": ["ads", 7]}).GetIdentity()
    assert (identity.name, identity.groups, identity.admin) == ("al", ["ads"], False)
    with refused("UNAUTHENTICATED", "no claim upn"):
        await person(ADA).GetIdentity()


async def test_a_stream_ends_with_its_login_or_its_access(service, person):
    await service.admin.submit(job(queue="vision"))
    await person(ADA).ListJobs()  # The brief login must not be spent on the first fetch of the keys.
    apis = person(ADA, lasts=1.5), person(ADA), person("bob", "/ml/Research Team"), person("root", "ops")
    brief, listed, stays, admin = streams = [api.WatchJobs(selection={"jobs": ["job"]}) for api in apis]
    await asyncio.gather(*(stream.read() for stream in streams))

    async def ends(stream, code, text):
        with refused(code, text):
            while True:
                await stream.read()

    await ends(brief, "UNAUTHENTICATED", "has expired")
    await service.admin.ApplyFleet(
        fleet={"queues": [{"name": "vision", "parent": "research"}], "admin_groups": {}}
    )
    for stream in (listed, admin):
        await ends(stream, "UNAVAILABLE", "an admin has changed")
    assert not stays.done()


async def test_a_new_key_is_fetched_once_for_many_callers_and_a_withdrawn_one_ends(issuer, person):
    old = person(ADA)
    await old.ListJobs()
    before, issuer.key = issuer.fetches, new_key()
    issuer.published = [issuer.key]
    await asyncio.gather(*(person(ADA).ListJobs() for _ in range(20)))
    assert issuer.fetches == before + 1
    with refused("UNAUTHENTICATED", "signature"):
        await old.ListJobs()


async def test_a_withdrawn_key_ends_even_if_nobody_brings_a_new_one(issuer, service, person, monkeypatch):
    monkeypatch.setattr(sign_on, "REFETCH_SECONDS", 0.01)
    await service.restart()
    ada = person(ADA)
    await ada.ListJobs()
    issuer.published = [new_key()]

    async def is_refused():
        return await ada.ListJobs().code() is grpc.StatusCode.UNAUTHENTICATED

    await until(is_refused)


async def test_a_provider_that_is_down_stops_only_logins_that_cannot_be_checked(issuer, service, person):
    await person(ADA).ListJobs()
    issuer.is_down = True
    with refused("UNAVAILABLE", "status 502"):
        await person(ADA, key=new_key()).ListJobs()
    await person(ADA).ListJobs()
    await service.restart()
    agent = await service.attach(api=await service.token("east", cluster="east"))
    await service.admin.submit(job())
    await agent.told("run")
    with refused("UNAVAILABLE", "status 502"):
        await person(ADA).ListJobs()
    issuer.is_down = False
    await person(ADA).ListJobs()


@pytest.mark.parametrize(
    ("metadata", "fault"),
    [
        ({"issuer": "https://other.invalid"}, "calls itself"),
        ({"jwks_uri": "http://keys.invalid"}, "no https"),
    ],
)
async def test_keys_come_only_from_the_issuer_and_over_https(issuer, service, metadata, fault):
    issuer.metadata = metadata
    await service.restart(sign_on=issuer.config())
    with refused("UNAVAILABLE", fault):
        await Api(service, issuer.id_token(ADA)).GetIdentity()


async def test_a_private_certificate_needs_its_signer(issuer, service, tmp_path):
    authority, tls = Authority(tmp_path), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*authority.issue())
    await issuer.listen(tls)
    await service.restart(sign_on=issuer.config())
    with refused("UNAVAILABLE", "not trusted"):
        await Api(service, issuer.id_token(ADA)).GetIdentity()
    await service.restart(sign_on=issuer.config(ca=authority.certificate))
    assert (await Api(service, issuer.id_token(ADA)).GetIdentity()).name == ADA


async def test_without_the_flags_nobody_signs_on(issuer, service):
    assert (await Api(service, "").GetProvider()).issuer == ""
    with refused("UNAUTHENTICATED", "no single sign-on"):
        await Api(service, issuer.id_token(ADA)).GetIdentity()
    assert issuer.fetches == 0


@pytest.mark.parametrize(
    "url",
    [
        "",
        "id.invalid",
        "http://id.invalid",
        "https://",
        "https://id.invalid:x",
        "https://id.invalid/?a",
        "https://id.invalid/.well-known/openid-configuration",
    ],
)
def test_an_issuer_must_be_an_https_url(url):
    with pytest.raises(Invalid, match="--oidc-issuer"):
        SignOnConfig(Registration(url, "dispatcher"))
