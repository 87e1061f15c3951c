// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

/// @notice The cheat codes that these tests use.
interface Vm {
    function assertEq(uint256 actual, uint256 expected) external pure;
    function assertEq(uint256 actual, uint256 expected, string calldata what) external pure;
    function assertLe(uint256 actual, uint256 most) external pure;
    function assertTrue(bool condition) external pure;
    function computeCreateAddress(address deployer, uint256 nonce) external pure returns (address);
    function deal(address account, uint256 balance) external;
    function deployCode(string calldata artifact, bytes calldata arguments) external returns (address);
    function expectEmit(address emitter) external;
    function expectPartialRevert(bytes4 selector) external;
    function expectRevert(bytes calldata data) external;
    function fee(uint256 baseFee) external;
    function getBlockNumber() external view returns (uint256);
    function getBlockTimestamp() external view returns (uint256);
    function getNonce(address account) external view returns (uint64);
    function prank(address sender) external;
    function prank(address sender, address origin) external;
    function revertToState(uint256 snapshot) external returns (bool);
    function roll(uint256 number) external;
    function setBlockhash(uint256 number, bytes32 blockHash) external;
    function snapshotState() external returns (uint256);
    function txGasPrice(uint256 price) external;
    function warp(uint256 time) external;
}

Vm constant vm = Vm(address(uint160(uint256(keccak256("hevm cheat code")))));

/// @notice Deploys one of contracts/, compiled as for a real deployment.
function deployed(string memory name, bytes memory arguments) returns (address) {
    return vm.deployCode(string.concat(".forge/out/", name, ".sol/", name, ".json"), arguments);
}

function eq(uint256 actual, uint256 expected) pure {
    vm.assertEq(actual, expected);
}

function holds(bool condition) pure {
    vm.assertTrue(condition);
}

/// @notice Within three standard deviations, taking the mean as the variance.
function isAbout(uint256 count, uint256 mean) pure {
    uint256 gap = count > mean ? count - mean : mean - count;
    vm.assertLe(gap * gap, 9 * mean);
}

/// @notice The next call must revert with exactly this error.
function refuses(bytes4 selector) {
    vm.expectRevert(abi.encodeWithSelector(selector));
}

function refuses(bytes4 selector, uint256 value) {
    vm.expectRevert(abi.encodeWithSelector(selector, value));
}

function refuses(bytes4 selector, uint256 first, uint256 second) {
    vm.expectRevert(abi.encodeWithSelector(selector, first, second));
}

function refuses(bytes4 selector, address account) {
    refuses(selector, uint160(account));
}

function refuses(bytes4 selector, address first, address second) {
    refuses(selector, uint160(first), uint160(second));
}

function refusesAnyValue(bytes4 selector) {
    vm.expectPartialRevert(selector);
}

/// @dev The optimiser assumes that `block.timestamp` never changes within a call, and a warp breaks that.
function time() view returns (uint256) {
    return vm.getBlockTimestamp();
}

function wait(uint256 duration) {
    vm.warp(time() + duration);
}
