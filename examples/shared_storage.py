"""Read a data set's shards and keep a progress file, on a file system with transient errors.

python examples/shared_storage.py FOLDER_WITH_PARQUET_FILES
"""

import json
import logging
import sys
from pathlib import Path

from aioresilient import storage


def main(folder: Path) -> None:
    progress = folder / "rows.json"
    # Path.exists() could answer "no" on a transient error, and the job would start over.
    rows = json.loads(storage.read_bytes(progress)) if storage.storage_path_exists(progress) else {}

    shards = storage.run_with_storage_retry(lambda: sorted(folder.iterdir()), path=folder)
    for shard in shards:
        if shard.suffix == ".parquet" and shard.name not in rows:
            rows[shard.name] = len(storage.read_parquet_with_storage_retry(shard))
            storage.write_bytes(progress, json.dumps(rows).encode())
            print(f"{shard.name}: {rows[shard.name]} rows")
    print(f"{sum(rows.values())} rows in all")


if __name__ == "__main__":
    logging.basicConfig()
    main(Path(sys.argv[1]))
