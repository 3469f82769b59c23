#!/bin/sh
# A CGI program: answers with the request's body in capitals.
printf 'Content-Type: text/plain\r\n\r\n'
tr '[:lower:]' '[:upper:]'
