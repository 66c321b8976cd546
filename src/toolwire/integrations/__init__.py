"""One module for each library that toolwire plugs into. Each needs its extra, so none is imported here."""
