//! The load driver, the control-plane harness and the end-to-end tests.
