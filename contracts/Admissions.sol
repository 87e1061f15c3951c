// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Market} from "./Market.sol";
import {IGate, Role} from "./interfaces/IGate.sol";
import {Branch} from "./libraries/Branch.sol";

/// @notice The gate of private jobs: whom each builder admits, and the job's key in an envelope for each of their
/// keys. It holds no tokens.
contract Admissions is IGate {
    /// @notice The job's key, in a sealed box for the key that `holder` has enrolled.
    struct Envelope {
        address holder;
        bytes box;
    }

    struct Admission {
        address owner;
        /// @dev A sum of SOLVER, VERIFIER and READER. Zero bars the owner from new work.
        uint8 roles;
    }

    uint8 public constant SOLVER = 1;
    uint8 public constant VERIFIER = 2;
    /// @dev It opens no gate, and only shows who was given the key.
    uint8 public constant READER = 4;
    uint256 public constant BOX_BYTES = 80;

    Market public immutable market;

    /// @notice X25519 keys. Zero for an address that has not enrolled.
    mapping(address holder => bytes32) public publicKeys;
    /// @notice Covers the chain, the market, the job and its key. So all who are admitted hold the same key, and an
    /// envelope that is copied to another job opens nothing.
    mapping(uint256 job => bytes32) public commitments;
    mapping(uint256 job => mapping(address owner => uint8)) public rolesOf;
    mapping(uint256 job => mapping(address holder => bool)) private _hasEnvelope;

    event Enrolled(address indexed holder, bytes32 publicKey);
    event KeyCommitted(uint256 indexed job, bytes32 commitment);
    event Admitted(uint256 indexed job, address indexed owner, uint8 roles);
    event KeyDelivered(uint256 indexed job, address indexed holder, bytes box);

    error NotBuilder(address caller);
    error WrongCommitment(bytes32 expected);
    error UnknownRoles(uint8 roles);
    error BadEnvelope(address holder);

    constructor(Market market_) {
        market = market_;
    }

    function enrol(bytes32 publicKey) external {
        publicKeys[msg.sender] = publicKey;
        emit Enrolled(msg.sender, publicKey);
    }

    /// @notice Sets each owner's roles, and delivers the job's key. The first call fixes the commitment.
    /// @dev A holder's first envelope stands, and a later one is passed over. A builder who could replace it would
    /// leave a node that restarts unable to defend its stake. Readers may still be admitted once the job has closed.
    function admit(uint256 job, bytes32 commitment, Admission[] calldata admissions, Envelope[] calldata envelopes)
        external
    {
        Branch.check();
        address builder = market.jobs(job).builder;
        if (msg.sender != builder) revert NotBuilder(msg.sender);
        _commit(job, commitment);

        for (uint256 i; i < admissions.length; ++i) {
            (address owner, uint8 roles) = (admissions[i].owner, admissions[i].roles);
            if (roles > SOLVER | VERIFIER | READER) revert UnknownRoles(roles);
            rolesOf[job][owner] = roles;
            emit Admitted(job, owner, roles);
        }
        for (uint256 i; i < envelopes.length; ++i) {
            address holder = envelopes[i].holder;
            if (envelopes[i].box.length != BOX_BYTES) revert BadEnvelope(holder);
            if (_hasEnvelope[job][holder]) continue;
            _hasEnvelope[job][holder] = true;
            emit KeyDelivered(job, holder, envelopes[i].box);
        }
    }

    function admits(uint256 job, address owner, Role role, uint32) external view returns (bool) {
        return rolesOf[job][owner] & (role == Role.Solver ? SOLVER : VERIFIER) != 0;
    }

    function _commit(uint256 job, bytes32 commitment) private {
        bytes32 known = commitments[job];
        if (commitment == 0 || (known != 0 && known != commitment)) revert WrongCommitment(known);
        if (known != 0) return;
        commitments[job] = commitment;
        emit KeyCommitted(job, commitment);
    }
}
