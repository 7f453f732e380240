VERSION = '2.0'
MARKER = ''


def main():
    print('app', VERSION)
