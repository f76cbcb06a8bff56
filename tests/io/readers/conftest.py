import pytest

from calipers.errors import InputError
from calipers.io.readers import read_file


@pytest.fixture
def read_table(tmp_path):
    """A function that writes `content` (str or bytes) to the file `name` and reads it as a table."""

    def read_table(content, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_file(path, **options)

    return read_table


@pytest.fixture
def get_read_error(read_table):
    """A function that returns the InputError message for `content`, and asserts that it contains `name`."""

    def get_read_error(content, name="table.csv", **options):
        with pytest.raises(InputError) as caught:
            read_table(content, name, **options)
        assert name in str(caught.value)
        return str(caught.value)

    return get_read_error
