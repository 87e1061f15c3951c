const chain = { type: "edr-simulated", accounts: [], loggingEnabled: false };

export default {
  networks: {
    osaka: { ...chain, hardfork: "osaka" },
    // EIP-8037 lets a transaction pass Osaka's limit, for the gas that it spends on new state.
    amsterdam: { ...chain, hardfork: "amsterdam", transactionGasCap: false },
    op: { ...chain, chainType: "op", hardfork: "isthmus", mining: { auto: false } },
  },
};
