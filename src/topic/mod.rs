//! Topic names, filters and the matching trie, for both the bus and the broker.
