"""The classes behind the pytest fixtures. `docs/testing.md` describes them."""

from mqttstash.testing.cassette import Cassette
from mqttstash.testing.expect import Expect, Pattern
from mqttstash.testing.external import ExternalBroker

__all__ = ["Cassette", "Expect", "ExternalBroker", "Pattern"]
