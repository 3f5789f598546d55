"""The identity gate, which rejects variants that no longer show their instance."""
