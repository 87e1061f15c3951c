from ipaddress import ip_address

import pytest

from assay_protocol.peer_addresses import HostPort, host_port_of, is_dialable

PEER = "12D3KooW" + "a" * 44


def multiaddress(host):
    return f"/ip{ip_address(host).version}/{host}/tcp/4001"


@pytest.mark.parametrize("host", ["1.2.3.4", "172.32.0.1", "100.128.0.1", "2a00:1:2::3", "2600::1"])
@pytest.mark.parametrize("suffix", ["", f"/p2p/{PEER}"])
def test_a_public_address_is_dialable(host, suffix):
    assert is_dialable(multiaddress(host) + suffix, allows_private=False)
    assert host_port_of(multiaddress(host) + suffix) == HostPort(ip_address(host), 4001)
    assert host_port_of(multiaddress(host) + suffix).multiaddress == multiaddress(host)


@pytest.mark.parametrize(
    "host",
    [
        *("127.0.0.1", "127.255.0.9", "0.0.0.0", "0.1.2.3", "10.0.0.1", "172.16.0.1", "172.31.255.255", "192.168.1.1"),
        *("169.254.0.1", "100.64.0.1", "192.0.0.8", "192.0.0.192", "192.0.2.1", "198.18.0.1", "224.0.0.1", "240.0.0.1"),
        *("255.255.255.255", "::", "::1", "fe80::1", "fec0::1", "fc00::1", "fd00::1", "ff02::1", "ff0e::1"),
        # Each of these wraps an IPv4 address.
        *("::ffff:127.0.0.1", "::ffff:1.2.3.4", "::10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::1", "2001::a00:1"),
    ],
)
def test_any_other_address_is_dialable_only_if_the_operator_allows_it(host):
    assert not is_dialable(multiaddress(host), allows_private=False)
    assert is_dialable(multiaddress(host), allows_private=True)


@pytest.mark.parametrize(
    "text",
    [
        *("", "1.2.3.4:4001", "/ip4/1.2.3.4", "/dns4/localhost/tcp/1", "/unix/socket", "/ip4/1.2.3.4/udp/1/quic-v1"),
        *("/ip4/1.2.3.4/tcp/0", "/ip4/1.2.3.4/tcp/65536", "/ip4/1.2.3.4/tcp/01", "/ip4/1.2.3.4/tcp/-1"),
        *("/ip4/127.1/tcp/1", "/ip4/0177.0.0.1/tcp/1", "/ip4/2130706433/tcp/1", "/ip4/0x7f.0.0.1/tcp/1"),
        *("/ip4/::1/tcp/1", "/ip6/1.2.3.4/tcp/1", "/ip6/fe80::1%eth0/tcp/1", "/ip4/1.2.3.٤/tcp/1"),
        *("/ip4/1.2.3.4/tcp/1\n", " /ip4/1.2.3.4/tcp/1", "/ip4/1.2.3.4/tcp/1/ws", "/ip4/1.2.3.4/tcp/1/p2p/short"),
        f"/ip4/1.2.3.4/tcp/1/p2p/{PEER}/p2p-circuit/p2p/{PEER}",
        "/ip4/1.2.3.4/tcp/1/ip4/127.0.0.1/tcp/1",
    ],
)
def test_anything_but_a_numeric_address_and_a_port_is_never_dialable(text):
    assert host_port_of(text) is None
    assert not is_dialable(text, allows_private=True)


@pytest.mark.parametrize("port", [1, 65535])
def test_every_port_is_allowed(port):
    assert host_port_of(f"/ip4/1.2.3.4/tcp/{port}").port == port
