version: "2"
run:
  timeout: 20m
linters:
  default: standard
  enable: [bodyclose, errorlint, gocritic, misspell, nilerr, nolintlint, unconvert, usetesting]
  settings:
    errcheck:
      # A deferred Close is of a file that was only read. Written files join theirs to the result.
      exclude-functions: [(*os.File).Close, (io.Closer).Close, (io.ReadCloser).Close]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/etcdrescue/etcdrescue]
