version: v2
lint:
  use:
    - STANDARD
  except:
    - SERVICE_SUFFIX # the service is midas.v1.DialogActs
