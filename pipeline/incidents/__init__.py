"""A case's verdict, the life of an incident, what people are told, and tuned variants."""
