// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {MarketState} from "./MarketState.sol";
import {
    Attempt,
    ClaimId,
    Edge,
    Entry,
    Form,
    Standing,
    Status,
    detailsOf,
    digestOf,
    edgesHashOf,
    setFacts
} from "./Types.sol";

/// @notice Reads the attempts that callers show, and passes each fall down to the work that was built on it.
abstract contract Standings is MarketState {
    /// @notice Stores all of a packed claim, so that it can be audited, challenged or reported. Anyone may call it.
    function unpack(Entry calldata entry) external {
        if (_attempts[entry.id].form != Form.Packed) return;
        _inStatus(entry.id, Status.Claimed);
        _store(entry.id, _load(entry));
    }

    /// @notice Passes parents' falls on to these attempts, in order, which reopens their tasks. Anyone may call it.
    /// @dev `settle`, `release` and `expire` make the same check for themselves.
    function review(Entry[] calldata entries) external {
        for (uint256 i; i < entries.length; ++i) {
            Entry calldata entry = entries[i];
            Attempt memory attempt = _load(entry);
            if (attempt.status != Status.Leased && !_canFall(attempt.status)) revert WrongStatus(attempt.status);
            _review(entry.id, attempt, entry.edges);
        }
    }

    /// @dev Sets the standing, in storage and in `attempt`.
    /// @return unsettled A parent that can still fall, or zero.
    function _review(ClaimId id, Attempt memory attempt, Edge[] calldata edges) internal returns (ClaimId unsettled) {
        if (edgesHashOf(edges) != attempt.edgesHash) revert WrongEdges();
        Standing standing = attempt.standing;
        for (uint256 i; i < edges.length; ++i) {
            Edge edge = edges[i];
            Attempt storage maker = _attempts[edge.parent()];
            if (_isFinal(maker)) continue;

            // A dispute can be thrown. So work that needed a convicted result waits, and shares the fate of its appeal.
            bool isNeeded = !edge.isOptional();
            if (isNeeded && maker.status == Status.Convicted) maker = _lastAppeal(edge.parent());
            (Status status, Standing its) = (maker.status, maker.standing);
            bool isConvicted = status == Status.Convicted;
            if (_canFall(status) || (isNeeded && isConvicted && its != Standing.Void)) unsettled = edge.parent();

            // A wrong result voids whatever needed it. An optional input was not needed, so its fall
            // is only a change of input, like a stale parent's, and a tolerant edge lets that pass.
            if (isNeeded && its == Standing.Void) standing = Standing.Void;
            bool hasChanged = its != Standing.Current || (isConvicted && !isNeeded);
            if (hasChanged && standing == Standing.Current && (!edge.isTolerant() || _isStrict(id))) {
                standing = Standing.Stale;
            }
        }
        if (standing != attempt.standing) _demote(id, attempt.standing = standing);
    }

    function _demote(ClaimId id, Standing standing) internal {
        _attempts[id].standing = standing;
        emit Demoted(id, standing);
    }

    function _load(Entry calldata entry) internal view returns (Attempt memory attempt) {
        Attempt storage stored = _attempts[entry.id];
        if (stored.form != Form.Packed) return _read(entry.id);
        (attempt.status, attempt.standing, attempt.form) = (stored.status, stored.standing, Form.Packed);
        (attempt.claimedAt, attempt.digest) = (stored.claimedAt, stored.digest);
        (attempt.solver, attempt.statementHash) = (entry.solver, entry.statementHash);
        (attempt.edgesHash, attempt.awaitsAudit) = (edgesHashOf(entry.edges), true);
        bytes32 details = detailsOf(entry.facts, attempt.statementHash, attempt.edgesHash);
        if (digestOf(entry.outputsHash, attempt.solver, details) != attempt.digest) revert WrongEntry();
        setFacts(attempt, entry.facts);
        attempt.deadline = uint32(_deadlineOf(entry.id, stored));
    }

    function _read(ClaimId id) internal view returns (Attempt memory) {
        return _attempts[id];
    }

    function _store(ClaimId id, Attempt memory attempt) internal {
        if (attempt.form == Form.Packed) emit Unpacked(id);
        attempt.form = Form.Unpacked;
        _attempts[id] = attempt;
    }

    /// @dev The attempt itself, if it has had no appeal.
    function _lastAppeal(ClaimId id) internal view returns (Attempt storage) {
        return _attempts[id.onAppeal(_appeals[id].count)];
    }

    function _canFall(Status status) internal pure returns (bool) {
        return status == Status.Claimed || status == Status.Dropped;
    }

    function _isStrict(ClaimId id) private view returns (bool) {
        Progress storage progress = _progress[id.jobOf()];
        return id.taskOf() >= progress.strictFrom && id.taskOf() < progress.strictTo;
    }

    /// @dev Whether it stands for good: its lowest byte is Settled, and the next is Current.
    function _isFinal(Attempt storage attempt) private view returns (bool isFinal) {
        assembly ("memory-safe") {
            isFinal := eq(and(sload(attempt.slot), 0xffff), 3)
        }
    }
}
