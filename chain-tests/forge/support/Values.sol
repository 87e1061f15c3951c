// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

address constant BUILDER = address(0xB0);
address constant SOLVER = address(0xB1);
address constant RIVAL = address(0xB2);
address constant VERIFIER = address(0xB3);
address constant FINDER = address(0xB4);
/// @dev Has tokens and no stake.
address constant HOLDER = address(0xB5);
/// @dev Has no tokens and no stake.
address constant STRANGER = address(0xB6);

bytes32 constant SALT = "salt";

uint128 constant STAKED = 1_000_000_000;
/// @dev Of the chain's own coin, which each party has for gas.
uint256 constant COIN = 1 ether;
uint128 constant ESCROW = 100_000;
uint96 constant SEAT = 5000;

// Of the usual task: 100 units of work in four segments, of which an audit replays one.
uint96 constant RATE = 10;
uint48 constant WORK = 100;
uint48 constant EXPOSURE = 800;
uint96 constant PRICE = 1000;
uint96 constant FEE = 250;
uint96 constant DEPOSIT = 250;
uint96 constant STAKE = 8000;
uint96 constant BOUNTY = STAKE / 4;
uint96 constant FINE = DEPOSIT;
uint96 constant GAS_BOND = 61;
uint96 constant BOND = 2 * (GAS_BOND + PRICE);

// No two periods are equal, so a test notices one used in place of another.
uint32 constant BEACON_LEAD = 9;
uint32 constant MOVE_TIME = 30;
uint32 constant MIN_PERIOD = 60;
uint32 constant PATIENCE = 100;
uint16 constant DRAW_PERIOD = 300;
uint32 constant DURATION = 500;
uint32 constant CLOCK = 700;
uint32 constant WINDOW = 1000;
uint32 constant AUDIT_TIME = 1300;
uint32 constant EXIT_DELAY = 2000;
uint32 constant LIFETIME = 30 days;
