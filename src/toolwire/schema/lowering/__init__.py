"""Lower a schema to the dialect of one provider."""
