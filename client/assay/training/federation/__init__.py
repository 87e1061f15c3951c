"""Jobs whose lanes each train on data that only its holder, and the verifiers that it chose, ever see."""
