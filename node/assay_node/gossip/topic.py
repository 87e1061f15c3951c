"""Joins one gossipsub topic, with Noise as the only security protocol.

libp2p is given no transport, so it cannot dial or listen, whatever a peer tells it. `connections` hands it each socket.
"""

import hashlib
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from libp2p import create_yamux_muxer_option
from libp2p.abc import IHost, INetStream
from libp2p.crypto import ed25519, x25519
from libp2p.host.basic_host import BasicHost
from libp2p.network.config import ConnectionConfig
from libp2p.network.swarm import Swarm
from libp2p.peer.id import ID
from libp2p.peer.peerstore import PeerStore
from libp2p.pubsub.gossipsub import PROTOCOL_ID_V11, GossipSub
from libp2p.pubsub.pb import rpc_pb2
from libp2p.pubsub.pubsub import Pubsub
from libp2p.security.noise import transport as noise
from libp2p.tools.anyio_service import background_trio_service
from libp2p.transport.upgrader import TransportUpgrader

from assay_node.gossip.identity import peer_id_of
from assay_node.gossip.messages import MAX_PACKET_BYTES, network_id, signer_of

_MORE_THAN_ALL_LINKS = 1 << 16


class _Router(GossipSub):
    """Keeps every link in the mesh. A node with no port may have only one link, and pruning that would cut it off."""

    def __init__(self) -> None:
        # The limits and scores here are for each link, so they would punish a peer for relaying many members.
        super().__init__(
            [PROTOCOL_ID_V11],
            degree=_MORE_THAN_ALL_LINKS,
            degree_low=_MORE_THAN_ALL_LINKS,
            degree_high=_MORE_THAN_ALL_LINKS,
            heartbeat_interval=1,
            adaptive_gossip_enabled=False,
            spam_protection_enabled=False,
            eclipse_protection_enabled=False,
        )
        self.scorer = None

    async def publish(self, msg_forwarder: ID, pubsub_msg: rpc_pb2.Message) -> None:
        await super().publish(msg_forwarder, pubsub_msg)
        # Only adaptive gossip trims this list.
        self.recent_message_deliveries.clear()

    async def handle_prune(self, prune_msg: rpc_pb2.ControlPrune, sender_peer_id: ID) -> None:
        """No node prunes, and the addresses in a prune would be stored."""

    async def send_recent_messages(self, peer_id: ID, topic: str) -> None:
        """A newcomer drops what was sent before it began, and the next heartbeats tell it everything."""


class Topic(Pubsub):
    def __init__(self, host: IHost, router: GossipSub, network: bytes, admit: Callable[[bytes], bool]) -> None:
        self._name = f"assay/1/{network_id(network).hex()}"
        super().__init__(
            host,
            router,
            seen_ttl=30,
            sweep_interval=10,
            strict_signing=False,
            validation_cache_size=16,
            max_inbound_rpc_size=4 * MAX_PACKET_BYTES,
            allowed_topics=frozenset([self._name]),
        )
        self.set_topic_validator(self._name, lambda peer, msg: peer == self.my_id or admit(msg.data), False)
        self.on_traffic: Callable[[ID], None] = lambda _: None

    async def join(self) -> None:
        await self.wait_until_ready()
        await self.subscribe(self._name)

    async def broadcast(self, packet: bytes) -> None:
        await self.publish(self._name, packet)

    async def push_msg(self, msg_forwarder: ID, msg: rpc_pb2.Message) -> None:
        self.on_traffic(msg_forwarder)
        # Only the packet is signed, so the envelope is made from it. Then a forgery cannot take a real message's id.
        origin, digest = peer_id_of(signer_of(msg.data)), hashlib.sha256(msg.data).digest()
        envelope = rpc_pb2.Message(data=msg.data, topicIDs=[self._name], from_id=origin, seqno=digest)
        await super().push_msg(msg_forwarder, envelope)

    def notify_subscriptions(self, publish_message: rpc_pb2.Message) -> None:
        """`admit` has already had it, with no queue to overflow."""

    def get_hello_packet(self) -> rpc_pb2.RPC:
        return _without_record(super().get_hello_packet())

    async def write_msg(self, stream: INetStream, rpc_msg: rpc_pb2.RPC) -> bool:
        return await super().write_msg(stream, _without_record(rpc_msg))


def _without_record(rpc: rpc_pb2.RPC) -> rpc_pb2.RPC:
    """A signed record of no addresses would cost the receiver a signature check for every copy of every message."""
    rpc.ClearField("senderRecord")
    return rpc


@asynccontextmanager
async def joined(seed: bytes, network: bytes, admit: Callable[[bytes], bool]) -> AsyncIterator[tuple[Swarm, Topic]]:
    """`admit` sees each packet from another node once, and says whether to pass it on."""
    keys, store = ed25519.create_new_key_pair(seed), PeerStore()
    own_id = ID.from_pubkey(keys.public_key)
    store.add_key_pair(own_id, keys)
    security = noise.Transport(keys, noise_privkey=x25519.create_new_key_pair().private_key)
    upgrader = TransportUpgrader({noise.PROTOCOL_ID: security}, create_yamux_muxer_option())
    swarm = Swarm(own_id, store, upgrader, [], connection_config=ConnectionConfig(min_connections=0, low_watermark=0))
    host = BasicHost(swarm, disable_identify_address_discovery=True)
    for protocol in filter(None, host.get_mux().get_protocols()):
        host.remove_stream_handler(protocol)
    serve = swarm.common_stream_handler

    async def serve_or_reset(stream: INetStream) -> None:
        try:
            await serve(stream)
        except Exception:
            # libp2p lets a peer's bad bytes raise all sorts, and any of them would stop the whole swarm.
            with suppress(Exception):
                await stream.reset()

    swarm.set_stream_handler(serve_or_reset)
    router = _Router()
    topic = Topic(host, router, network, admit)
    async with host.run([]), background_trio_service(topic), background_trio_service(router):
        await topic.join()
        yield swarm, topic
