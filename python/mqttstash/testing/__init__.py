"""The classes behind the pytest fixtures. `docs/testing.md` describes them."""

from mqttstash.testing.cassette import Cassette
from mqttstash.testing.expect import Expect, Pattern
from mqttstash.testing.external import ExternalBroker
from mqttstash.testing.local import LocalBroker

__all__ = ["Cassette", "Expect", "ExternalBroker", "LocalBroker", "Pattern"]
