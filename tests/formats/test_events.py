import pytest

from slimnet import errors
from slimnet._formats import events


def test_a_damaged_record_is_refused_after_the_whole_ones_before_it(tmp_path):
    file = events.EventFile(str(tmp_path))
    (path,) = tmp_path.iterdir()
    start = path.stat().st_size
    file.append(events.messages().Event(step=5))
    file.close()
    whole = path.read_bytes()
    assert [event.step for event in events.summary_iterator(path)] == [0, 5]
    cut = [whole[:end] for end in range(start + 1, len(whole))]
    altered = [
        whole[:at] + bytes([whole[at] ^ 0x80]) + whole[at + 1 :] for at in range(start, len(whole))
    ]
    for content in cut + altered:
        path.write_bytes(content)
        records = events.summary_iterator(path)
        assert next(records).file_version
        with pytest.raises(errors.DataLossError, match=f"{path.name}.*byte {start}"):
            next(records)
