"""Import the operations of an OpenAPI 3 or Swagger 2 service as tools."""

from toolwire.errors import MissingExtra

try:
    from toolwire.integrations.openapi.importer import aimport_openapi, import_openapi
    from toolwire.integrations.openapi.spec_loader import read_spec
except ImportError as error:
    raise MissingExtra("openapi") from error

__all__ = ["aimport_openapi", "import_openapi", "read_spec"]
