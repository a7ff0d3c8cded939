"""A prefix in a bucket as a destination. Only an upload imports this.

destination   the files of one source: what is there already, and the order of the whole upload
prefix        the manifest and the marker that make an upload whole or absent
claim         one file: whether the bucket has it, and which sink takes it
multipart     the sink of a large file, which cuts it into parts, hashes them and sends them
store         what those need of a bucket: `s3` and `s3_upload`, or else `obstore_store`
"""
