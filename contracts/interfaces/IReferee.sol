// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

/// @notice All that a claim asserts: this recipe, on these inputs, passes these checkpoints to these outputs.
struct Statement {
    bytes recipe;
    bytes32[] inputs;
    /// @dev Bit i is clear where input i is a default.
    uint64 presence;
    /// @dev The state after each segment but the last, whose state is the outputs.
    bytes32[] checkpoints;
    bytes32[] outputs;
}

/// @notice What an attester adds to a claim's statement: a value from inside a segment, chosen by `seed`.
struct Witness {
    bool exists;
    bytes32 seed;
    bytes32 root;
}

enum Verdict {
    Undecided,
    Right,
    Wrong
}

/// @notice The rules of the dispute game for one instruction set. It keeps no state and moves no funds.
/// @dev The defender and the challenger move in turn, defender first. An illegal move reverts.
interface IReferee {
    function start(Statement calldata statement, uint256 segment, Witness calldata witness)
        external
        view
        returns (bytes memory position);

    /// @notice The defender opens the node in dispute. Its last opening gives the verdict.
    function open(bytes calldata position, bytes calldata opening)
        external
        view
        returns (bytes memory next, Verdict verdict);

    /// @notice The challenger points at the first child that it rejects.
    function pick(bytes calldata position, uint256 child) external view returns (bytes memory next);
}
