# Scrapes a daemon that was started with --metrics-listen 127.0.0.1:9464, and loads the alerts.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: limiterd
    static_configs:
      - targets: ["127.0.0.1:9464"]
