VERSION = '1.0'
MARKER = ''


def main():
    print('fast', VERSION)
