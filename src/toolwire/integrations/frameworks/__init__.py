"""Code shared by the adapters for LangChain, the OpenAI Agents SDK and pydantic-ai."""
