"""The KV cache's pages, the slots of recurrent state, and the prefix cache over both, in memory and on disk."""
