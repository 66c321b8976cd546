def itemgetter(key, *other_keys):
    return lambda value: tuple(value[each] for each in (key, *other_keys)) if other_keys else value[key]
