import logging
LEVEL, unit = 0, 2
log = logging.getLogger(__name__)
log.setLevel(20)
class Base:
    pass
