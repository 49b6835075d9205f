version: "2"
run:
  timeout: 20m
linters:
  default: standard
  enable:
    - copyloopvar
    - errorlint
    - gocritic
    - gocyclo
    - intrange
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
  settings:
    gocyclo:
      min-complexity: 30
    misspell:
      ignore-rules: [analyser, ect]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
    rules:
      - linters: [revive]
        text: "var-naming: .*QPS" # QPs are queue pairs, not queries a second
      - linters: [gocritic]
        path: internal/backend/ibverbs/
        text: dupSubExpr # in the code that cgo writes around a call
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
