"""Server and Client: many processes call one function, which gets their requests in batches."""
