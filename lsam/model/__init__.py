"""The network: embedding, attention, concrete dropout and head, each written for one member."""
