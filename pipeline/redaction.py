"""Masks what a process logs. The store, XCom and the console each mask at their own one entrance."""

import functools
import logging
import traceback
from typing import Any

from pipeline.masking import mask_text


@functools.cache
def mask_logs() -> None:
    """From now on, mask every record of ours, with its traceback, before any handler sees it."""
    make_record = logging.getLogRecordFactory()

    def make_masked_record(*arguments: Any, **options: Any) -> logging.LogRecord:
        record = make_record(*arguments, **options)
        if record.name and record.name.partition(".")[0] == "pipeline":
            text = record.getMessage()
            if record.exc_info:
                text += "\n" + "".join(traceback.format_exception(*record.exc_info)).rstrip()
            record.msg, record.args, record.exc_info = mask_text(text), (), None
        return record

    logging.setLogRecordFactory(make_masked_record)
