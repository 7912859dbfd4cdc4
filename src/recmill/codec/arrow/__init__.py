"""Between features and Arrow record batches. Importing this needs pyarrow."""

from recmill.codec.arrow.export import ArrowDecoder, to_record_batch
from recmill.codec.arrow.ingest import from_record_batch

__all__ = ["ArrowDecoder", "from_record_batch", "to_record_batch"]
