"""The encoder's earlier home."""

from sktop.data.encoder import TableEncoder as TableEncoder
